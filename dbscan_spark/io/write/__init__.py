"""Writers that stage every output and publish it only when the whole run has succeeded."""
