"""The command line, test names and results file of iree-amd-aie's own CI."""
