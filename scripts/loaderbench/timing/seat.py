"""The former name of run_clock.py."""

from loaderbench.timing.run_clock import may_stop as may_stop
from loaderbench.timing.run_clock import now as now
