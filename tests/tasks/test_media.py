"""Images, speech and actions."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import tercet
from harness import SMALL, Command, only_run, result, train
from tercet.data.demo import media as demo_media
from tercet.data.media.audio import Frames
from tercet.data.media.episodes import list_episodes, read_episodes
from tercet.data.media.images import Patches
from tercet.errors import InputError

CARTPOLE = ("task.env=CartPole-v1", "task.episodes=4")


def folder(corpus, task, split="test"):
    return Path(next(one for one in corpus[task] if one.startswith(f"data.{split}=")).partition("=")[2])


def test_an_image_is_cut_into_its_patches_row_by_row_however_it_was_saved(tmp_path):
    grey = np.arange(6, dtype=np.uint8).reshape(2, 3).repeat(4, 0).repeat(4, 1) * 51
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.rot90(grey)).save(tmp_path / "sideways.png", exif=sideways)
    Image.fromarray(np.stack([grey % 255, (grey < 255) * np.uint8(255)], -1)).save(tmp_path / "clear.png")

    for path in tmp_path.iterdir():
        assert Patches(2, 3, 4).read(path).tolist() == [[51 * patch] * 48 for patch in range(6)], path


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_of_no_set_range_are_refused_and_not_read_as_black(tmp_path, dtype):
    Image.fromarray(np.ones((4, 4), dtype)).save(tmp_path / "a.tif")

    with pytest.raises(InputError, match=r"^\S+a\.tif has pixels with no set range"):
        Patches(1, 1, 4).read(tmp_path / "a.tif")


@pytest.mark.parametrize(("rate", "channels", "name"), [(44100, 2, "a.flac"), (22050, 1, "a.wav"), (48000, 2, "a.wav")])
def test_a_sound_gives_the_same_frames_at_any_rate_and_volume(tmp_path, rate, channels, name):
    def frames(path, rate, channels, volume):
        time = np.arange(rate) / rate
        soundfile.write(path, np.tile(volume * np.sin(2 * np.pi * (200 + 1500 * time) * time)[:, None], channels), rate)
        return Frames(40, 4, 30).read(path).astype(float)

    expected = frames(tmp_path / "plain.wav", 16000, 1, 0.9)
    assert expected.shape == (25, 160)
    assert np.abs(frames(tmp_path / name, rate, channels, 0.3) - expected).mean() < 0.02


@pytest.mark.parametrize(("task", "name"), [("caption", "3.png"), ("speech", "3.wav"), ("action", "1.npz")])
def test_a_damaged_file_is_named_before_training(plan_of, tmp_path, corpus, task, name):
    damaged = shutil.copytree(folder(corpus, task), tmp_path / "files") / name
    damaged.write_bytes(damaged.read_bytes()[: damaged.stat().st_size // 2])

    with pytest.raises(InputError, match=re.escape(str(damaged))):
        plan_of(*corpus[task], f"data.test={damaged.parent}")


def test_no_digit_and_no_voice_of_a_test_is_in_training():
    seen, unseen = ({image.tobytes() for image in demo_media._handwriting(split)[0]} for split in ("train", "test"))

    assert len(unseen) == 350
    assert not seen & unseen
    assert not set(demo_media.VOICES["train"]) & set(demo_media.VOICES["test"])


def test_a_captions_loss_rises_when_the_images_are_shuffled(trained, corpus, tmp_path):
    files = shutil.copytree(folder(corpus, "caption", "train"), tmp_path / "moved")
    header, *rows = (files / "table.csv").read_text().splitlines()
    names, captions = zip(*(row.split(",") for row in rows), strict=True)
    (files / "shuffled.tsv").write_text("".join(f"{b}\t{a}\n" for a, b in zip(names[1:], captions, strict=False)))
    model = tercet.load(trained("caption"))
    right, wrong = (
        model.evaluate(data={"name": "files", "test": str(files / name), "overlap": "keep"}, task={"beam": 1})[
            "test/loss"
        ]
        for name in ("table.csv", "shuffled.tsv")
    )

    assert header == "file,text"
    assert right < wrong - 0.1


def test_the_attention_page_shows_the_image_for_each_word(trained, corpus, tmp_path, page):
    run, image = trained("caption"), folder(corpus, "caption") / "0.png"
    Command("attention", run, image, "-o", tmp_path).succeeded()
    page.goto((tmp_path / "attention.html").as_uri())
    caption = json.loads(Command("predict", run, image).succeeded().stdout)["text"]

    assert "".join(page.locator("figcaption").all_text_contents()).strip() == f"{caption}end"
    assert page.locator("section caption").first.text_content() == "The mean of all heads"
    assert page.locator("figure canvas").first.evaluate("one => [one.width, one.height]") == [3, 3]
    assert not page.faults


def test_images_in_a_folder_for_each_label_are_classified(tmp_path):
    images, labels = demo_media._handwriting("train")
    for number, (image, label) in enumerate(zip(images[:400], labels, strict=False)):
        (tmp_path / f"images/숫자 {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path := tmp_path / f"images/숫자 {label}/{number}.png")
    settings = ["task=classification", "data=files", f"data.train={tmp_path}/images", "trainer.max_steps=100"]
    train(tmp_path / "out", *settings).succeeded()
    run = only_run(tmp_path / "out")

    assert result(run)["metrics"]["test/accuracy"] > 0.6
    assert tercet.load(run).predict([path])[0]["label"].startswith("숫자")
    Command("attention", run, path, "-o", tmp_path).succeeded()


def test_error_rates_pass_over_case_and_punctuation(plan_of, corpus):
    rates = plan_of(*corpus["speech"]).task.compare(["One, two five."], ["one two three four"]).metrics

    assert rates == pytest.approx({"word_error_rate": 2 / 4, "character_error_rate": 9 / 18})


def test_a_cloned_policy_balances_far_longer_than_a_random_one(trained):
    run = trained("action", *CARTPOLE)
    lines = Command("predict", run, stdin="[0, 0, 0.1, 0.3]\n[[0, 0, 0, 0], [0, 0, -0.1, -0.3]]\n").succeeded().stdout

    assert result(run)["metrics"]["test/return"] > 5 * result(run)["baselines"]["test/return"]
    assert lines == '{"action": 1}\n{"action": 0}\n'
    assert "4 numbers" in Command("predict", run, "[1, 2]").refused()


def test_continuous_actions_come_back_in_their_own_units(tmp_path):
    seen = np.random.default_rng(0).normal(100, 10, (2000, 2))
    np.savez(
        tmp_path / "a.npz", observations=seen, actions=(seen * [1, -2]).clip(-220, 110), indices=range(50, 2000, 50)
    )
    train(tmp_path, "task=action", "data=files", f"data.train={tmp_path}/a.npz", "trainer.max_steps=150").succeeded()

    assert tercet.load(only_run(tmp_path)).predict([[95, 105]])[0]["action"] == pytest.approx([95, -210], abs=3)


def test_episodes_are_parted_where_the_file_says_and_each_action_follows_its_observation(tmp_path):
    np.savez(tmp_path / "a.npz", obs=[[0], [1], [9], [2], [3], [4], [9]], acts=[0, 1, 2, 3, 4], indices=[2])
    episodes = read_episodes(list(list_episodes(tmp_path, "")))

    assert [one.observations[:, 0].tolist() for one in episodes] == [[0, 1], [2, 3, 4]]
    assert [one.actions.tolist() for one in episodes] == [[0, 1], [2, 3, 4]]
    np.savez(tmp_path / "a.npz", obs=[[0], [1], [np.nan]], acts=[0, 1, 1], indices=[2])
    with pytest.raises(InputError, match=r"a\.npz .*episode 2 holds NaN"):
        list(list_episodes(tmp_path, ""))


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_starts": [1, 0, 1, 0, 0, 1]},
        {"dones": [0, 1, 0, 0, 1, 1]},
        {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 0, 1, 0]},
    ],
)
def test_episodes_are_parted_at_the_steps_that_the_file_marks(tmp_path, marks):
    np.savez(tmp_path / "a.npz", obs=range(6), actions=range(6), **marks)
    episodes = read_episodes(list(list_episodes(tmp_path, "")))

    assert [one.actions.tolist() for one in episodes] == [[0, 1], [2, 3, 4], [5]]


@pytest.mark.parametrize(
    ("env", "words"), [("Pendulum-v1", "their own environment"), ("os:CartPole-v1", "is no Gymnasium")]
)
def test_an_environment_that_does_not_fit_is_refused(plan_of, corpus, env, words):
    with pytest.raises(InputError, match=words):
        plan_of(*corpus["action"], f"task.env='{env}'")


@pytest.mark.parametrize(
    ("task", "trained_with", "change", "words"),
    [("caption", (), {"patch_size": 4}, "task.patch_size"), ("action", CARTPOLE, {"env": "Acrobot-v1"}, "task.env")],
)
def test_a_setting_that_the_weights_depend_on_cannot_be_evaluated_otherwise(trained, task, trained_with, change, words):
    with pytest.raises(InputError, match=words):
        tercet.load(trained(task, *trained_with)).evaluate(task=change)


def test_settings_of_images_are_refused_for_texts(plan_of, corpus):
    with pytest.raises(InputError, match="are for images"):
        plan_of(*corpus["classification"], "task.patch_size=4")


def test_a_folder_of_splits_is_not_taken_for_one_of_labels(plan_of, tmp_path):
    (tmp_path / "train/cat").mkdir(parents=True)

    with pytest.raises(InputError, match="holds splits"):
        plan_of("task=classification", "data=files", f"data.train={tmp_path}")


def test_rollouts_without_an_environment_are_refused(plan_of, corpus):
    with pytest.raises(InputError, match=r"task\.episodes .* task\.env="):
        plan_of(*SMALL, *corpus["action"], "task.episodes=5")
