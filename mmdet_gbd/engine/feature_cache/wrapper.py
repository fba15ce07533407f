"""A wrapper that changes how a module is called, and nothing else about it."""

from typing import Any

from torch import nn

_CONTENTS = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")


class TransparentWrapper(nn.Module):
    """Takes a module's place in a model, while its weights keep their names.

    The module is not a child, which would add a prefix to each name. The wrapper shares its parameters, buffers and
    children instead, and reads and sets every other attribute on it.

    Args:
        wrapped: the module.
        attributes: the wrapper's own.
    """

    wrapped: Any

    def __init__(self, wrapped: nn.Module, **attributes: Any) -> None:
        super().__init__()
        vars(self).update({name: getattr(wrapped, name) for name in _CONTENTS}, wrapped=wrapped, **attributes)
        del vars(self)["training"]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped(*args, **kwargs)

    def train(self, mode: bool = True) -> Any:
        self.wrapped.train(mode)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped.state_dict(*args, **kwargs)
