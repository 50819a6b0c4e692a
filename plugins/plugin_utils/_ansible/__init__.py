"""All that knows ansible-core's internals. Every plugin of ours imports this package first."""

from . import bytecode

bytecode.cache_for(__name__.partition("plugin_utils.")[0])
