"""What takes the batches. Each module has `build(settings, dataset, device, ranks)`, giving a step."""
