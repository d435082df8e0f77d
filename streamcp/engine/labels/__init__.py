"""Labels that come apart from their examples: holding, joining and expiring."""
