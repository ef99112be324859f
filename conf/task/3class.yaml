name: 3class
classes: [[0, 1, 2], [3], [4]]
