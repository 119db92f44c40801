"""The command line: settings, readers, safe publishing and the run record."""
