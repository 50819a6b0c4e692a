# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..plugin_utils._errors import SlotwiseError
from ..plugin_utils._operator import action, expiry, overview
from ..plugin_utils._report.status import render
from ..plugin_utils._slots.console import Console
from ..plugin_utils._steps import session
from ..plugin_utils._values import Problems


class ActionModule(action.OperatorAction):
    ARGUMENTS = action.ARGUMENTS | {"file": {"type": "path"}}

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        status, seen = overview.gather(*self.reach(args, Problems())), session.SIGHTINGS.values()
        unread = [
            f"The certificates of {each.host.name} were not read: {each.failure}" for each in seen if each.failure
        ]
        status = replace(status, certificates=expiry.of(each.host for each in seen), notes=status.notes + unread)
        Console().plain(f"\n{render(status)}\n")
        if args["file"]:
            try:
                Path(args["file"]).parent.mkdir(parents=True, exist_ok=True)
                Path(args["file"]).write_text(json.dumps(status.document(), indent=1) + "\n")
            except OSError as error:
                raise SlotwiseError(f"slotwise_status_file ({args['file']}) cannot be written: {error}.") from None
        return {"changed": False, "status": status.document()}
