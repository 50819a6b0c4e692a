"""What all packages share: errors, values as people type them, versions, wording and redaction."""

from ...module_utils._node.redaction import HIDDEN, is_secret_name, redact, redact_document
from .errors import HostUnreachable, InputError, LimitError, NodeFailure, SlotwiseError, TemplateError, bullets
from .files import write_output, write_private
from .libraries import library
from .values import MOST_DEPTH, MOST_ITEMS, TOO_DEEP, Lookup, Problems, check_size, leaves, near_miss, too_many_items
from .values import boolean, choice, duration, integer, mapping, sequence, show, strings, text, variable, variable_names
from .values import address, lenient_variable, variable_group
from .versions import Version
from .wording import DAY, LOOPBACK, bracketed, counted, days, long_span, mebibytes, names, span
