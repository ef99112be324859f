# A timm name, a local file, a run's model/ folder, kneeoa (the shipped model), or none.
# auto is the backbone's default in timm (densenet169.tv_in1k), or none for phantoms.
weights: auto
# Any timm model. auto is densenet169, unless the weights are of another family.
backbone: auto
network: null # your own class in place of timm's; see custom.yaml
head: softmax # or corn, which loss=corn sets
dropout: 0.0 # in every dense layer; before the classifier in other backbones
blur: 0.0 # the sigma, in pixels, by which the first convolution's initial weights are blurred
front_end: true
transformer:
  patch: 16
  width: 96
  depth: 1
  heads: 3
# Whether the finished model also grades each mirror image. auto does, unless the model in
# model.weights turns knees to one side.
mirror: false
