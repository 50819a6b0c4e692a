"""Which lines of `plugins/` the tests execute, on the controller and on the lab's hosts."""
