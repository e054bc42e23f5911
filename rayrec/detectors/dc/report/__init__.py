"""The chambers' parts of the training and monitoring reports."""
