"""`omni-ray eval daily-omni`: multiple-choice questions about videos and their sound."""
