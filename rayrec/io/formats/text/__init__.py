"""Text tables. `header` finds where one starts, a dialect makes its lines regular, and `table` parses them."""
