"""The kinds of single value in a config, each with its check."""

import re
from typing import Annotated

from msgspec import Meta

from hardpoint.documents.convert import Check
from hardpoint.model.globs import PathGlob
from hardpoint.model.names import MAX_IDS, check_count, check_resource_name
from hardpoint.model.quantity import mebibytes
from hardpoint.model.template import PATH_WORDS, Template
from hardpoint.sdk.device import check_id
from hardpoint.sdk.edits import check_permissions, check_variable_name
from hardpoint.sdk.errors import UsageError


def at_least(least: float) -> Check:
    def check(number: float) -> None:
        if not number >= least:
            raise UsageError(f"it must be at least {least:g}, not {number}")

    return Check(check)


def _path_template(text: str) -> None:
    Template.parse(text)
    if not text.startswith(("/", *(f"{{{word}}}" for word in PATH_WORDS))):
        raise UsageError(f"it must be an absolute path, starting with /, not {text!r:.100}")


def _not_empty(value: object) -> None:
    if not value:
        raise UsageError("it cannot be empty")


def _class_reference(text: str) -> None:
    if not re.fullmatch(r"[\w.-]+:[\w.]+", text):
        raise UsageError(f"write module:Class, as in radios:Radios, not {text!r:.100}")


NOT_EMPTY = Check(_not_empty)
ResourceName = Annotated[str, Check(check_resource_name)]
VariableName = Annotated[str, Check(check_variable_name)]
Name = Annotated[str, NOT_EMPTY]
Glob = Annotated[str, Check(PathGlob.parse)]
Text = Annotated[str, Check(Template.parse)]
PathText = Annotated[str, Check(_path_template)]
Permissions = Annotated[str, Meta(pattern="^[rwm]+$"), Check(check_permissions)]
Slots = Annotated[int, Meta(ge=1, le=MAX_IDS), at_least(1), Check(check_count)]
ClassReference = Annotated[str, Check(_class_reference)]
Count = Annotated[int, Meta(ge=0, le=MAX_IDS), Check(check_count)]
DeviceId = Annotated[str, Check(check_id)]
Mebibytes = Annotated[str, Check(mebibytes)]
