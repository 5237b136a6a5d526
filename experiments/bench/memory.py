"""WS-DEC's peak memory over 200 training steps at the paper's sizes.

It uses ActivityNet Captions' sentences, and random features with the videos' real lengths:

    python -m experiments.bench.memory data/activitynet-captions/train.json
"""

import resource
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np

import lasagne_daps as daps
from lasagne_daps.common.malloc import tune_malloc
from wsdec_theano.model.vocabulary import Vocabulary
from wsdec_theano.recipes import FRAMES_PER_STEP, Settings
from wsdec_theano.scoring import Meteor
from wsdec_theano.stages import get_sentences
from wsdec_theano.training.trainer import Trainer

# Over 320 videos: 4 x 10 steps of pretraining, 4 x 20 of L_a and 8 x 10 of L_c + L_s.
N_VIDEOS, SETTINGS = 320, Settings(pretrain_epochs=4, patience=0, epochs=12, anchor_every=3)


def main(path: str) -> None:
    """Train on the annotation file `path`, and print the peak memory after each epoch."""
    tune_malloc()  # As the commands do.
    annotations, rng = daps.read_annotations(path), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory, Meteor() as meteor:
        names, features = list(annotations)[:N_VIDEOS], Path(directory, "features.hdf5")
        with daps.write_features(features, stride=FRAMES_PER_STEP) as writer:
            for name in names:
                n_vectors = max(1, round((annotations[name].duration or 0) * 30 / FRAMES_PER_STEP))
                writer.add(name, [rng.standard_normal((n_vectors, 500), np.float32)])
        sentences = get_sentences(annotations)
        vocabulary = Vocabulary.from_sentences(chain(*sentences.values()), SETTINGS.vocabulary)
        selected = {name: sentences[name] for name in names}
        trainer = Trainer(
            daps.open_features(features), selected, SETTINGS, meteor, vocabulary=vocabulary
        )
        print(len(trainer.vocabulary.words), "tokens")
        for epoch in range(SETTINGS.pretrain_epochs + SETTINGS.epochs):
            losses = [name for name in trainer.run_epoch(epoch, rng) if name != "sample"]
            gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"Epoch {epoch + 1} ({' + '.join(losses)}): peak {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
