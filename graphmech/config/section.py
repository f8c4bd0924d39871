"""What every part of the settings is made from."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
ShareAboveZero = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Choice(Section):
    """One kind in a config group. Hydra merges a group's files, so it also gets its siblings' keys."""

    model_config = ConfigDict(extra="allow")
    group: ClassVar[str]
    open_ended: ClassVar[bool] = False

    @model_validator(mode="after")
    def _knows_every_key(self) -> Any:
        kinds, known = Choice.__subclasses__(), {"kind"}
        for kind in kinds:
            kinds += kind.__subclasses__()
            known |= set(kind.model_fields if kind.group == self.group else ())
        for key in () if self.open_ended else sorted((self.model_extra or {}).keys() - known):
            raise ValueError(
                f"unknown config key {self.group}.{key}; `graphmech --cfg job` lists the keys"
            )
        return self
