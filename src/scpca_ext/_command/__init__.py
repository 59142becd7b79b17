"""The command line: from files to a folder with a report."""
