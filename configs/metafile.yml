# Makes mmpretrain.get_model find these names. No weights are published, so there are no results.
Collections:
  - Name: ViK
    Paper:
      Title: "Vision KAN: Towards an Attention-Free Backbone for Vision with Kolmogorov-Arnold Networks"
      URL: https://arxiv.org/abs/2601.21541

Models:
  - Name: vik-small_8xb128_in1k
    In Collection: ViK
    Config: vik/vik-small_8xb128_in1k.py
  - Name: vik-base_8xb128_in1k
    In Collection: ViK
    Config: vik/vik-base_8xb128_in1k.py
  - Name: vik-plus-small_8xb128_in1k
    In Collection: ViK
    Config: vik/vik-plus-small_8xb128_in1k.py
  - Name: vik-plus-base_8xb128_in1k
    In Collection: ViK
    Config: vik/vik-plus-base_8xb128_in1k.py
  - Name: vik-contrast-small_8xb128_in1k
    In Collection: ViK
    Config: vik/vik-contrast-small_8xb128_in1k.py
  - Name: vik-contrast-base_8xb128_in1k
    In Collection: ViK
    Config: vik/vik-contrast-base_8xb128_in1k.py
  - Name: vik-tiny_1xb64_cifar10
    In Collection: ViK
    Config: vik/vik-tiny_1xb64_cifar10.py
  - Name: vik-tiny_1xb64_cifar100
    In Collection: ViK
    Config: vik/vik-tiny_1xb64_cifar100.py
  - Name: vik-small-rbf4_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-rbf4_8xb128_in1k.py
  - Name: vik-small-rbf6_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-rbf6_8xb128_in1k.py
  - Name: vik-small-rbf10_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-rbf10_8xb128_in1k.py
  - Name: vik-small-bspline_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-bspline_8xb128_in1k.py
  - Name: vik-small-wavelet_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-wavelet_8xb128_in1k.py
  - Name: vik-small-mlp_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-mlp_8xb128_in1k.py
  - Name: vik-small-no-global_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-no-global_8xb128_in1k.py
  - Name: vik-small-no-axis_8xb128_in1k
    In Collection: ViK
    Config: ablation/vik-small-no-axis_8xb128_in1k.py
  - Name: vik-tiny_digits
    In Collection: ViK
    Config: vik/digits.py
