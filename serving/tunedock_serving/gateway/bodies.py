"""Request bodies in which an unknown field is an error."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tunedock_serving.protocol import MAX_TEXT_CHARACTERS, RequestError


def listed(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


# A length limit makes pydantic refuse half of a surrogate pair as well.
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]
Stops = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=256)]], BeforeValidator(listed), Field(max_length=16)
]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
# Clients write 0 or -1 for no limit.
TopK = Annotated[int, Field(ge=-1, lt=2**31), AfterValidator(lambda count: max(count, 0))]
Penalty = Annotated[float, Field(ge=-2, le=2)]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=100)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    IGNORED: ClassVar[tuple[str, ...]] = ()
    """Fields that change nothing here."""

    @classmethod
    def read(cls, values: Any) -> Self:
        if not isinstance(values, dict):
            raise RequestError(400, "The body is not a JSON object. Send one.")
        try:
            return cls.model_validate(
                {key: each for key, each in values.items() if each is not None and key not in cls.IGNORED}
            )
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
        place = ascii(".".join(map(str, problem["loc"]))[:80])
        cause = (
            "this server does not support it; leave it out" if problem["type"] == "extra_forbidden" else problem["msg"]
        )
        raise RequestError(400, f"{place}: {cause.removeprefix('Value error, ')}.".removeprefix("'': "))
