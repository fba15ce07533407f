# The same, from a trained GBD-Net, all of which loads but its gates. Train that first.
_base_ = "no_gates.py"

load_from = "work_dirs/padding_-0.2_0.2_0.8_1.7/iter_120000.pth"
