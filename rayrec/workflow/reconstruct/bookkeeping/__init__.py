"""What an output folder holds, and the steps that change it. A kill at any step loses nothing."""
