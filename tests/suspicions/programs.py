"""Slips in another form than a check's own example, and healthy programs that look like slips.

In a slip, `# here` marks the line to name.
"""

SLIPS = {
    "cleared-before-step": """
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3))
        optimizer = torch.optim.Adam(model.parameters())

        def train_on(images, labels):
            F.cross_entropy(model(images), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            model.zero_grad()  # here
            optimizer.step()

        for _ in range(2):
            train_on(torch.randn(5, 1, 4, 4), torch.randint(3, (5,)))
    """,
    "cut-graph": """
        model = nn.Sequential(nn.Linear(5, 6), nn.ReLU(), nn.Linear(6, 3))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            guess = model(torch.randn(8, 5)).argmax(1)  # here
            loss = F.mse_loss(guess.float().requires_grad_(), torch.ones(8))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """,
    "double-activation": """
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.out = nn.Embedding(9, 6), nn.Linear(6, 4)

            def forward(self, ids):
                return F.softmax(self.out(self.embed(ids)), dim=-1)  # here

        scores = Tagger()(torch.randint(9, (2, 7)))
        nn.CrossEntropyLoss()(scores.view(-1, 4), torch.randint(4, (14,))).backward()
    """,
    "growing-memory": """
        model = nn.Linear(5, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        total = 0
        for _ in range(6):
            loss = model(torch.randn(8, 5)).abs().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss  # here
    """,
    "infinite-loss": """
        model = nn.Linear(8, 10)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(9):
            logits = model(torch.randn(16, 8)).masked_fill(torch.arange(10) > 15 - step, -torch.inf)
            loss = F.cross_entropy(logits, torch.randint(7, (16,)), label_smoothing=0.1)  # here
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """,
    "loss-broadcast": """
        model, criterion = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 1)), nn.HuberLoss()
        prices = torch.randn(12)
        criterion(model(torch.randn(12, 5)), prices).backward()  # here
    """,
    "not-in-optimizer": """
        encoder, decoder = nn.Linear(5, 2), nn.Linear(2, 5)
        optimizer = torch.optim.Adam(encoder.parameters())  # here
        x = torch.randn(8, 5)
        F.mse_loss(decoder(encoder(x)), x).backward()
        optimizer.step()
    """,
    "scrambling-reshape": """
        project, batch, length, heads = nn.Linear(5, 12), 2, 7, 3
        queries = project(torch.randn(batch, length, 5)).view(batch, heads, length, 4)  # here
        (queries @ queries.mT).mean().backward()
    """,
    "softmax-axis": """
        score, head = nn.Linear(5, 1), nn.Linear(5, 3)
        states = torch.randn(8, 7, 5)
        weights = torch.softmax(score(states), -1)  # here
        F.cross_entropy(head((weights * states).sum(1)), torch.randint(3, (8,))).backward()
    """,
    "training-in-eval-mode": """
        model = nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3)).eval()
        optimizer = torch.optim.Adam(model.parameters())

        def train(net, x):
            out = net(x)  # here
            out.abs().mean().backward()
            optimizer.step()

        train(model, torch.randn(4, 2, 9))
    """,
    "uncleared-gradients": """
        generator, critic = nn.Linear(2, 5), nn.Linear(5, 1)
        first, second = (torch.optim.Adam(it.parameters()) for it in (generator, critic))
        for _ in range(4):
            first.zero_grad()
            critic(generator(torch.randn(8, 2))).mean().backward()
            first.step()
            critic(torch.randn(8, 5)).mean().backward()
            second.step()  # here
    """,
    "validating-in-train-mode": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.hidden, self.out = nn.Linear(5, 6), nn.Linear(6, 3)

            def forward(self, x):
                return self.out(F.dropout(self.hidden(x), p=0.3))  # here

        model = Net().eval()
        with torch.no_grad():
            error = F.l1_loss(model(torch.randn(9, 5)), torch.randn(9, 3))
        model.train()(torch.randn(8, 5)).mean().backward()
    """,
}

HEALTHY = {
    "a run that ends before the generator's first step": """
        generator, critic = nn.Linear(2, 5), nn.Linear(5, 1)
        first, second = (torch.optim.Adam(it.parameters()) for it in (generator, critic))
        for _ in range(3):
            second.zero_grad()
            critic(generator(torch.randn(8, 2)).detach()).mean().backward()
            second.step()
    """,
    "a loaded backbone behind a detach": """
        model = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 3))
        model[0].load_state_dict(nn.Linear(5, 4).state_dict())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model[1](model[0](torch.randn(8, 5)).detach()).mean().backward()
        optimizer.step()
    """,
    "a mean teacher with dropout": """
        import copy
        student = nn.Sequential(nn.Linear(5, 6), nn.Dropout(), nn.Linear(6, 3))
        teacher = copy.deepcopy(student)
        optimizer = torch.optim.SGD(student.parameters(), 0.1)
        for _ in range(4):
            x = torch.randn(8, 5)
            with torch.no_grad():
                target = teacher(x).softmax(1)
                confident = target.argmax(1) == torch.randint(3, (8,))
            optimizer.zero_grad()
            F.cross_entropy(student(x), target).backward()
            optimizer.step()
    """,
    "an attack on a model in eval mode": """
        model = nn.Sequential(nn.Linear(5, 6), nn.Dropout(), nn.Linear(6, 3)).eval()
        noise = torch.zeros(8, 5, requires_grad=True)
        optimizer = torch.optim.Adam([noise])
        for _ in range(4):
            optimizer.zero_grad()
            model(noise + 1).mean().backward()
            optimizer.step()
    """,
    "an attention mask and a contrastive loss": """
        encode = nn.Linear(5, 6)
        optimizer = torch.optim.SGD(encode.parameters(), 0.1)
        z, labels = encode(torch.randn(8, 5)), torch.randint(3, (8,))
        similar = (z @ z.T).masked_fill(torch.eye(8, dtype=torch.bool), -torch.inf)
        same = (labels[:, None] == labels).float()
        (F.cross_entropy(similar, torch.arange(8).roll(1)) + (similar.softmax(0) * same).mean()).backward()
        optimizer.step()
    """,
    "a state that is carried from step to step": """
        cell = nn.GRUCell(5, 6)
        optimizer = torch.optim.SGD(cell.parameters(), 0.1)
        state = torch.zeros(8, 6)
        for _ in range(5):
            state, outputs = state.detach(), []
            for x in torch.randn(10, 8, 5):
                state = cell(x, state)
                outputs.append(state)
            optimizer.zero_grad()
            torch.stack(outputs).mean().backward()
            optimizer.step()
    """,
    "a first-order update by hand beside an optimizer": """
        body, head = nn.Linear(5, 4), nn.Linear(4, 1)
        optimizer = torch.optim.SGD(body.parameters(), 0.1)
        for _ in range(4):
            head(body(torch.randn(8, 5))).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                for parameter in head.parameters():
                    parameter -= 0.1 * parameter.grad
                    parameter.grad = None
    """,
    "two steps of two optimizers on one backward pass": """
        model = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 1))
        optimizers = [torch.optim.SGD(layer.parameters(), 0.1) for layer in model]
        for _ in range(4):
            model(torch.randn(8, 5)).mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)
    """,
    "the shift of relative attention": """
        scores = nn.Linear(5, 12)(torch.randn(2, 3, 6, 5))
        batch, heads, length, offsets = scores.shape
        cut = scores.reshape(batch, heads, offsets, length)[:, :, 1:]
        cut.reshape(batch, heads, length, offsets - 1).mean().backward()
    """,
    "a pixel shuffle and windows of an image": """
        features = nn.Conv2d(3, 8, 1)(torch.randn(2, 3, 6, 6))
        batch, channels, height, width = features.shape
        larger = features.view(batch, 2, 2, 2, height, width).permute(0, 1, 4, 2, 5, 3).reshape(2, 2, 12, 12)
        windows = larger.view(2, 2, 3, 4, 3, 4).permute(0, 2, 4, 3, 5, 1).reshape(-1, 16, 2)
        grouped = features.reshape(batch, 4, -1)
        (windows.mean() + grouped.std(-1).mean()).backward()
    """,
}
