# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: report
type: aggregate
short_description: Put a run's failures in its report
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Records each failure, and writes C(rolling_slots_report_json) and C(rolling_slots_report_html) when the run ends.
  - The playbooks and roles of this collection turn it on by themselves. It is internal.
requirements:
  - Nothing.
"""

from ..plugin_utils._ansible.reporting import ReportCallback


class CallbackModule(ReportCallback):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "slotwise.kube.report"
    CALLBACK_NEEDS_ENABLED = True
