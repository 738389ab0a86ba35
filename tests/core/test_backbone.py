import pytest
import torch

from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Images


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mobilenetv3_small_050", {}),
        ("convnext_atto", {}),
        ("test_vit", {"dynamic_img_size": True}),
        ("swin_tiny_patch4_window7_224", {"img_size": 96, "embed_dim": 24, "depths": [1, 1, 1, 1]}),
    ],
)
def test_any_timm_backbone_trains(build, batch_for, name, options):
    network = build("small", backbone={"name": name, "options": options})
    batch = batch_for(network, range(2))
    network.train()(batch).total.backward()
    trained = [p.grad is not None for p in network.detector.encoder.backbone.parameters()]
    assert any(trained) and not trained[0]


def test_frozen_stages_keep_their_statistics(build, batch_for):
    network = build("small", backbone={"frozen_stages": 2}).train()
    body = network.detector.encoder.backbone.body
    batch = batch_for(network)
    network(batch)
    assert not body.layer1[0].conv2.weight.requires_grad and body.layer2[0].conv1.weight.requires_grad
    assert torch.all(body.layer1[0].bn1.running_mean == 0) and torch.any(body.layer2[0].bn1.running_mean != 0)


def test_an_unknown_backbone_names_the_nearest(build):
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        build("small", backbone={"name": "resnet_18"})


def test_options_that_timm_refuses_are_named(build):
    with pytest.raises(UserError, match=r"cannot make 'resnet18' with the options .*output_stride"):
        build("small", backbone={"name": "resnet18", "options": {"output_stride": 5}})


def test_a_backbone_of_a_fixed_input_size_says_how_to_free_it(build, batch_for):
    network = build("small", backbone={"name": "test_vit", "options": {"dynamic_img_size": False}})
    with pytest.raises(UserError, match="dynamic_img_size"):
        network.predict(batch_for(network, [0]).images)


def test_a_vit_sees_an_input_that_its_patches_do_not_fill_without_padding(build):
    backbone = build("small", backbone={"name": "test_vit", "options": {"dynamic_img_size": True}})
    backbone = backbone.detector.encoder.backbone
    backbone.body.model.pos_embed.data.zero_()
    grey = Images(torch.full((1, 3, 72, 104), 200, dtype=torch.uint8), torch.tensor([[104.0, 72]]))
    coarsest = backbone(grey)[-1]
    assert coarsest.shape[2:] == (3, 4)
    torch.testing.assert_close(coarsest, coarsest[..., :1, :1].expand_as(coarsest))


def test_a_backbone_that_rounds_odd_sides_down_takes_any_size(build):
    network = build("small", backbone={"name": "convnext_atto"})
    images = Images(torch.zeros(1, 3, 72, 104, dtype=torch.uint8), torch.tensor([[104.0, 72]]))
    assert network.predict(images).labels.isfinite().all()


def test_an_input_too_small_for_batch_norm_is_named(build):
    network = build("nano").train()
    images = Images(torch.zeros(1, 3, 32, 32, dtype=torch.uint8), torch.tensor([[32.0, 32]]))
    with pytest.raises(UserError, match=r"32 x 32 pixels.*input\.size"):
        network.predict(images)
