PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint gpu-check

setup: $(READY)

# MMCV asks for the OpenCV build that needs libGL. On a server without it, the headless build takes its place.
$(READY): requirements.txt pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt
	$(BIN)/python -c "import cv2" 2>/dev/null || { \
		$(BIN)/python -m pip uninstall -y opencv-python && \
		$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless; }
	touch $@

demo: $(READY)
	$(BIN)/python tools/demo.py

test: $(READY)
	$(BIN)/python -m pytest

gpu-check: $(READY)
	$(BIN)/python -m tools.gpu_check

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
