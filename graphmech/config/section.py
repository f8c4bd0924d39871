"""The base classes of every section of the settings, and the number types that their keys use."""

from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
ShareAboveZero = Annotated[float, Field(gt=0, le=1)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """The keys under one name of the config. It is immutable, and refuses a key that it does not know."""

    # `defer_build` leaves each validator unbuilt until it is used, which keeps imports fast.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Choice(Section):
    """One of several kinds that a section can be, as `graph=tree` is one kind of `graph`.

    Hydra merges the chosen kind's file over the defaults, so the section also holds keys that belong to
    other kinds. Those are accepted, and a key is refused only if no kind of the group has it.
    """

    model_config = ConfigDict(extra="allow")
    group: ClassVar[str]
    """The section's name in the config."""
    accepts_any_key: ClassVar[bool] = False
    """Whether to skip the check, as a user's class must, since its arguments are not known here."""

    @model_validator(mode="after")
    def _check_keys_are_known(self) -> Self:
        if self.accepts_any_key:
            return self
        extra_keys = set(self.model_extra or {})
        if unknown_keys := extra_keys - _keys_of_group(self.group):
            raise ValueError(
                f"unknown config key {self.group}.{min(unknown_keys)}; "
                "`graphmech --cfg job` lists the keys"
            )
        return self


def _keys_of_group(group: str) -> set[str]:
    """Returns every key that any kind of the group has."""
    keys = {"kind"}
    unvisited = Choice.__subclasses__()
    while unvisited:
        kind = unvisited.pop()
        unvisited += kind.__subclasses__()
        if kind.group == group:
            keys.update(kind.model_fields)
    return keys
