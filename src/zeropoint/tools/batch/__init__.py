"""Running a model on a whole folder: finding the files, scoring them, and keeping the results."""
