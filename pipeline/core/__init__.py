"""What every stage uses: errors, element types, tensors, parameters, files and statistics."""
