import logging

import hydra
import torch
from hydra.utils import instantiate

from denoise.data import traces

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path="../conf", config_name="config")
def main(cfg):
    torch.manual_seed(cfg.seed)
    model = instantiate(cfg.model)
    optimizer = instantiate(cfg.optimizer, model.parameters())
    log.info("%d parameters", sum(p.numel() for p in model.parameters()))
    for step in range(cfg.steps):
        noisy, clean = traces(cfg.batch, cfg.length, cfg.noise)
        loss = torch.nn.functional.l1_loss(model(noisy), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            log.info("step %d loss %.4f", step, loss.item())


if __name__ == "__main__":
    main()
