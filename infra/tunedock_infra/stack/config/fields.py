"""Kinds of value that several groups of settings use."""

import re
from ipaddress import IPv4Network
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field


def matching(pattern: str, wanted: str) -> AfterValidator:
    """Like pydantic's `pattern`, with words in the error in place of the expression."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"expected {wanted}; got {value!r}")
        return value

    return AfterValidator(check)


def _parse_range(value: object) -> IPv4Network:
    try:
        return IPv4Network(str(value))
    except ValueError as error:
        raise ValueError(f"expected an IPv4 address or a range such as 203.0.113.0/24 ({error})") from None


Text = Annotated[str, Field(min_length=1)]
Range = Annotated[IPv4Network, BeforeValidator(_parse_range)]
HostName = Annotated[str, matching(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*", "a host name, such as models.example.org")]
