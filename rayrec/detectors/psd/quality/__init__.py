"""Whether an event, a run or a model can be trusted."""
