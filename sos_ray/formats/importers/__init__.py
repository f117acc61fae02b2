"""Other tools' annotation formats. Each becomes plain COCO data, which `coco` then checks."""
