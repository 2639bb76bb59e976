"""objlane beside other people's tools."""
