"""Your own derivatives: rules for functions, and calls out to Python."""

from enzpy.rules.custom import external, forward_rule, inactive, reverse_rule, split_rule

__all__ = ["external", "forward_rule", "inactive", "reverse_rule", "split_rule"]
