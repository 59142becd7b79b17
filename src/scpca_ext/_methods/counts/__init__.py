"""From raw counts to normalised values of chosen genes."""
