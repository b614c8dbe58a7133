id: recipes.answer
name: Answer a question
version: 1.0.0
description: Answer a question about this repository from its code, and change nothing.
steps:
  - id: look
    title: Find out
    prompt: |
      The question is `mention` in the request's context; `description` and `comments` are what
      led up to it. Read the code that it concerns, and run whatever settles a doubt.

      Notes: what you found, with files and lines, and what you could not find out.
  - id: answer
    title: Answer
    prompt: |
      Your notes for this step are posted as the reply, so write them to the person who asked.
      Give the answer first, and then the evidence. Say which parts you ran and which you inferred.
