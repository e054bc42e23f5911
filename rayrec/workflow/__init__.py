"""Each task's plan beside its stages. Planning lists files, opens few, and writes none."""
