"""The SDK. Import its names from `edgenode`."""
