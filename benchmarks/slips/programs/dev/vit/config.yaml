model:
  num_classes: 7
  img_size: 16
  patch: 4
  num_layers: 2
  hidden: 20
  mlp_hidden: 36
  head: 2
batch_size: 6
