"""What every command runs on: devices, processes, memory, the terminal and output files."""
