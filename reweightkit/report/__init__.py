"""What a job tells its user: reports and plots."""
