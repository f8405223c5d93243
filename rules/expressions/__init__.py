"""CEL expressions, what they read, and the functions that they may call."""

from rules.expressions.expression import FUNCTIONS, BadExpression, Expression, compile_expression
from rules.expressions.reads import VARIABLES, Read

__all__ = ["FUNCTIONS", "VARIABLES", "BadExpression", "Expression", "Read", "compile_expression"]
