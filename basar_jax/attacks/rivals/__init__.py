"""Other authors' attacks, to compare with."""
