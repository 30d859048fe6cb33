"""What every mixture must do. A new mixture joins by adding an entry to `cases.CASES`."""
