"""Refusing changes that a script makes to a loader or its parts, and that the loader's library would not follow."""

from typing import Any, ClassVar

from loaderkit.errors import UserError


class FixedAttributes:
    """Makes it an error to give some attributes another value than their first."""

    FIXED: ClassVar[dict[str, str]] = {}  # each one's name, with what to do instead

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.FIXED and self._is_a_change(name, value):
            raise UserError(f"the loader would not follow a change of `{name}`; {self.FIXED[name]}")
        super().__setattr__(name, value)

    def _is_a_change(self, name: str, value: Any) -> bool:
        return getattr(self, name, value) != value


class FixedTargets(list):
    """A dataset's `targets`. A copy of it is a plain list."""

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UserError("the loader would not follow a change of `targets`; change the labels of its batches")

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return list, (list(self),)
