"""Running a command behind a private proxy."""
