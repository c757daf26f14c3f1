"""What any part may need while it runs: errors, progress, devices, processes and settings."""
