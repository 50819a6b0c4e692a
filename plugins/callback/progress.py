# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: progress
type: stdout
short_description: Show the plan, each host's progress, errors and a summary
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Prints no task banners. A run takes at most four lines for each host, plus twenty; errors come on top of that.
  - On a terminal, it shows each slot with its step, and the time left, as the run goes.
  - With C(-v), the plan is printed whole.
requirements:
  - Set C(stdout_callback = slotwise.kube.progress) in C(ansible.cfg), or E(ANSIBLE_STDOUT_CALLBACK).
"""

from ..plugin_utils._ansible.progress_callback import ProgressCallback


class CallbackModule(ProgressCallback):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "slotwise.kube.progress"
