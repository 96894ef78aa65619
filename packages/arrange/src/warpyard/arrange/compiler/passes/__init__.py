"""What is checked or rewritten once the whole application has been translated. `generate` runs these in order."""
