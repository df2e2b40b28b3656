"""`turnkit serve`: every configured agent over A2A, the schedules and the console."""
