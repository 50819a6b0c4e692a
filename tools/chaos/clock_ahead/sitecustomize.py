"""With this directory on PYTHONPATH, a Python process's wall clock is an hour ahead. Its monotonic clocks are true."""

import time

import time_machine

time_machine.travel(time.time() + 3600, tick=True).start()
