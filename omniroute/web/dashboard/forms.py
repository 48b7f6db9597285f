"""What was typed into a form: read for the API, and shown again beside what was wrong with it."""

import math
import re
from decimal import Decimal
from typing import Any

from attrs import define
from werkzeug.datastructures import MultiDict

from omniroute.base.errors import Refusal, invalid


@define
class Form:
    _typed: "MultiDict[str, str] | None" = None
    """`None` unless it is the form that was sent."""
    refusal: Refusal | None = None
    """Until the page has shown it."""

    def is_for(self, action: str, subject: object) -> bool:
        return self._typed is not None and (self.text("do"), self.text("subject") or "") == (action, str(subject))

    @property
    def subject(self) -> str:
        return self.required("subject")

    def text(self, name: str) -> str | None:
        return self.shown(name).strip() or None

    def required(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise invalid(name, "is required")
        return text

    def lines(self, name: str) -> list[str]:
        return [each.strip() for each in re.split(r"[,\n]", self.shown(name)) if each.strip()]

    def flag(self, name: str) -> bool:
        return self.text(name) is not None

    def number(self, name: str) -> float | None:
        if (text := self.text(name)) is None:
            return None
        try:
            if math.isfinite(number := float(text.removeprefix("$"))):
                return int(number) if number.is_integer() and abs(number) < 2**53 else number
        except ValueError:
            pass
        raise invalid(name, "must be a number, such as 2.5")

    def changes(self, **values: object) -> dict[str, Any]:
        """Those whose field differs from how it was drawn, so that an old tab undoes nothing done since."""
        return {
            name: value
            for name, value in values.items()
            if self.shown(name).split() != self.shown(f"was:{name}").split()
        }

    def shown(self, name: str, stored: object = None) -> str:
        if self._typed is not None:
            return self._typed.get(name, "")
        if stored is True:
            return "on"
        if isinstance(stored, float):
            return f"{Decimal(str(stored)).normalize():f}"
        return "" if stored is None or stored is False else str(stored)

    def take_problem(self, name: str | None = None) -> str | None:
        """That of one field, or whatever is left."""
        refusal = self.refusal
        if refusal is None or name not in (None, re.split(r"[.\[]", refusal.field or "")[0]):
            return None
        self.refusal = None
        message = refusal.message.removeprefix(f"{refusal.field}: ") if name else refusal.message
        return message[:1].upper() + message[1:] if name else message
