"""What traffic shows: applications, conversations, slots, and what a layout saves. Fingerprints, never text."""
